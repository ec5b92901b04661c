"""Tables -> bins and small integer codes."""
