"""The judges that decide a judged evaluator's verdict: the builtin judge, a model, or one and then the other."""

JUDGES = ("builtin", "model", "local", "cascade")
