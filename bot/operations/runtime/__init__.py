"""What every operation uses: the context, access rules, the job runner, shared services and the budget."""
