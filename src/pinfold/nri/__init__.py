"""The container runtime's Node Resource Interface, over ttrpc."""
