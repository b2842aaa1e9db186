"""GLSL templates. They reach memory only through the accessors that the compiler generates."""
