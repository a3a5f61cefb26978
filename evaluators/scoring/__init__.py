"""The evaluators. The registry imports every module here, so a new one needs only its `@register` line."""
