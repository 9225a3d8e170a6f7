"""A proxy in front of a model server, which judges its tool calls. Its interface is `refraction serve`."""
