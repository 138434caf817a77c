"""Arguments in, one workflow call, output. Heavy imports wait until a command runs."""
