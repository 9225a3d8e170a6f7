"""One reader a format. Each gives tools, or the plain specification from which `specs` builds one."""
