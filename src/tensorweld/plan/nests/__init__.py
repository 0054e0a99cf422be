"""Makes a loop whose steps are all small into one kernel."""
