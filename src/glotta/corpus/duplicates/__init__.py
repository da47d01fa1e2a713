"""The steps that compare each document with all others: exact and near duplicates, and repeated lines."""
