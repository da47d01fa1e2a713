"""What `glotta eval` measures, with one module for each task. All but `windows` load PyTorch."""
