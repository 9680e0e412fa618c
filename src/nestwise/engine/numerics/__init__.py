"""What every engine computes with: compiling, threads, layouts of parameters, small matrices."""
