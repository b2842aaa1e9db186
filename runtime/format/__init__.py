"""The plan's records, its file and its validation. Nothing here uses Vulkan."""
