"""The servers that tests put behind chatshim: real ones, a TGI stand-in and scriptable fakes."""
