# Copy this to .github/workflows/gradebot.yml in your repository, and keep one of the two jobs.
# Both need the repository variable GRADEBOT_GIT_URL, such as https://git.example.com/tools/gradebot.git@COMMIT.
name: Gradebot

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Needs no server. It compares with baseline.jsonl in your repository.
  standalone:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install Gradebot
        env:
          GRADEBOT_GIT_URL: ${{ vars.GRADEBOT_GIT_URL }}
        run: pip install "git+${GRADEBOT_GIT_URL:?Set this repository variable}"
      # Add the step that has your application write answers.jsonl here.
      - name: Grade the answers
        env:
          # Without this secret, the builtin judge grades.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          gradebot evaluate answers.jsonl --baseline baseline.jsonl --fail-on-regression
          --label "$GITHUB_SHA" --output summary.md --output junit.xml
      - name: Show the summary, also when the gate fails
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"

  # The running bot grades. The suite needs one earlier run, made without --fail-on-regression.
  # Needs the variable GRADEBOT_SERVER and the secret GRADEBOT_API_TOKEN.
  server:
    # A pull request from a fork gets no secrets.
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install Gradebot
        env:
          GRADEBOT_GIT_URL: ${{ vars.GRADEBOT_GIT_URL }}
        run: pip install "git+${GRADEBOT_GIT_URL:?Set this repository variable}"
      # Add the step that has your application write answers.jsonl here.
      - name: Have the bot grade the answers
        env:
          GRADEBOT_SERVER: ${{ vars.GRADEBOT_SERVER }}
          GRADEBOT_API_TOKEN: ${{ secrets.GRADEBOT_API_TOKEN }}
          TRIAL: ${{ github.event_name == 'pull_request' && 'yes' || '' }}
        run: >-
          gradebot evaluate answers.jsonl --suite support-faq --server "$GRADEBOT_SERVER" --fail-on-regression
          --label "$GITHUB_SHA" --output summary.md ${TRIAL:+--trial}
      - name: Show the summary, also when the gate fails
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
