"""The same work with LangChain, which stores nothing: python benchmarks/peer.py judged|verdicts|rules FILE"""

import asyncio
import json
import os
import sys
from pathlib import Path

from langchain_classic.evaluation import load_evaluator

with Path(sys.argv[2]).open(encoding="utf-8") as file:
    rows = [json.loads(line) for line in file]

if sys.argv[1] == "judged":
    from langchain_openai import ChatOpenAI

    chain = load_evaluator("qa", llm=ChatOpenAI(model="gpt-6-luna"))
    inputs = [{"query": row["question"], "answer": row["reference"], "result": row["prediction"]} for row in rows]
    results = asyncio.run(chain.abatch(inputs, config={"max_concurrency": 64}))
elif sys.argv[1] == "verdicts":
    from langchain_openai import ChatOpenAI

    chain = load_evaluator(
        "qa", llm=ChatOpenAI(model=os.environ["GRADEBOT_JUDGE_MODEL"], temperature=0, max_tokens=100)
    )
    # LangChain takes one reference, so several are joined.
    inputs = [
        {"query": row["question"], "answer": " or ".join(row["reference"]), "result": row["prediction"]} for row in rows
    ]
    results = asyncio.run(chain.abatch(inputs, config={"max_concurrency": 8}))
    print(json.dumps({"scores": [chain._prepare_output(result)["score"] for result in results]}))
    sys.exit()
else:
    evaluators = [load_evaluator("exact_match"), load_evaluator("string_distance")]
    results = [
        [
            evaluator.evaluate_strings(prediction=row["prediction"], reference=row["reference"])
            for evaluator in evaluators
        ]
        for row in rows
    ]
print(json.dumps({"rows": len(results)}))
