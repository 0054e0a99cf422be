"""Imports the models that Paddle exports, in the PIR format and in the legacy one."""
