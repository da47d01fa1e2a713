"""The steps that look at one document at a time. Each is a function from a document to a change, or to none."""
