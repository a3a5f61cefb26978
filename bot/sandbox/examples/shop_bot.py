"""A fictional support bot for the demo, as a command target: python shop_bot.py v6|v7

It gives the answers in support-faq.csv. Two of them are flaky, and v7 changes six more.
"""

import csv
import json
import random
import sys
from pathlib import Path

FLAKY_ANSWERS = {
    "What is the cutoff for same-day dispatch?": "Order by 4 pm and it leaves the same day.",
    "When does phone support open?": "Phone lines open at 8 am on weekdays.",
}
# In v7, retrieval finds nothing for questions about returns.
RETRIEVAL_FAILURES = {
    "How long do I have to return an item?": "You can send it back within 14 days.",
    "Can I return a sale item?": "Yes, everything can be returned.",
    "Where do I start a return?": "Please call us.",
    "Can I exchange a jacket for another size?": "No, we do not offer exchanges.",
}
# The second is correct, but the builtin judge does not match it to the reference.
REWORDED_ANSWERS = {
    "How long is the warranty on tents?": "Tents are covered for one year.",
    "Who pays for return shipping?": "We cover it: a prepaid label is in the box.",
}


def main(version: str) -> None:
    with Path(__file__).with_name("support-faq.csv").open(encoding="utf-8") as file:
        faq = {row["question"]: row for row in csv.DictReader(file)}
    for line in sys.stdin:
        request = json.loads(line)
        question = request["question"]
        row = faq.get(question, {"prediction": "I don't know.", "reference": ""})
        answer, passages = row["prediction"], [f"{question} {row['reference']}."]
        if question in FLAKY_ANSWERS and random.random() < 0.3:
            answer = FLAKY_ANSWERS[question]
        if version == "v7":
            answer = (RETRIEVAL_FAILURES | REWORDED_ANSWERS).get(question, answer)
            passages = [] if question in RETRIEVAL_FAILURES else passages
        print(json.dumps({"id": request["id"], "prediction": answer, "retrieved": passages}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
