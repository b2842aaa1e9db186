"""What the commands report, as plain data that JSON can hold, and as a web page."""
