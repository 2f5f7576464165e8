"""Infrastructure that cntrl and evalkit share: errors, file readers and console output. No module imports torch."""
