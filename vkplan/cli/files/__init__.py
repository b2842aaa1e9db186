"""The formats that the commands read and write: arrays, pictures and video."""
