"""Each computation once per library, under the same name, as that library's users would write it."""
