"""vkplan's stand-in for onnxruntime. Importing it applies the patch, whose modules then take its place."""

from vkplan.compat.ort.patch import patch_as_the_parent_did

patch_as_the_parent_did()
