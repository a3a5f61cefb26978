"""A scripted writer model for a guide in which each gate opens with a code."""

import json
import re
from pathlib import Path

SENTENCE_PATTERN = re.compile(r"(Gate \d+) opens with the code (\d+)\.")


def write_guide(section_count):
    Path("guide.md").write_text(
        "".join(f"# Gate {n}\n\nGate {n} opens with the code {n + 500}.\n\n" for n in range(section_count))
    )
    return "guide.md"


def get_schema_name(call):
    """Return the name of the reply's schema: pair, reading, answer_again or verdict."""
    return call.body.get("response_format", {}).get("json_schema", {}).get("name")


def generate_writer_reply(call):
    """Return a valid pair of the requested kind, or an answer from the passages in the request."""
    build_reply = {"pair": _build_pair, "reading": _build_reading, "answer_again": _build_second_answer}.get(
        get_schema_name(call)
    )
    return json.dumps(build_reply(call)) if build_reply else None


def _build_pair(call):
    fields, match = (
        call.body["response_format"]["json_schema"]["schema"]["required"],
        SENTENCE_PATTERN.search(call.material["passage"]),
    )
    quote, gate, code = match[0], *match.groups()
    if "missing" in fields:
        return {"question": f"What colour is {gate}?"}
    if "wrong_belief" in fields:
        return {"quote": quote, "question": f"Why is the code of {gate} 99?", "answer": f"It is {code}, not 99."}
    if "follow_up" in fields:
        first_turn = {"quote": quote, "question": f"How does {gate} unlock?", "answer": "With the code"}
        return first_turn | {"second_quote": quote, "follow_up": "What is it?", "follow_up_answer": code}
    if "second_quote" in fields:
        second_match = SENTENCE_PATTERN.search(call.material["second_passage"])
        question = f"Which codes open {gate} and {second_match[1]}?"
        return {
            "quote": quote,
            "second_quote": second_match[0],
            "question": question,
            "answer": f"{code} and {second_match[2]}",
        }
    is_reworded = "first person" in call.body["messages"][0]["content"]
    question = f"What do I type to get through {gate}?" if is_reworded else f"Which code opens {gate}?"
    return {"quote": quote, "question": question, "answer": code}


def _find_supporting_sentences(call):
    """Return the sentence for each gate in the question, or [] if the passages lack any of them."""
    material = call.material
    gates = re.findall(r"Gate \d+", material["question"] + material.get("earlier_turn", {}).get("question", ""))
    matches_by_gate = {match[1]: match for match in SENTENCE_PATTERN.finditer("\n".join(material["passages"]))}
    return (
        [matches_by_gate[gate] for gate in gates]
        if "colour" not in material["question"] and set(gates) <= set(matches_by_gate)
        else []
    )


def _build_reading(call):
    question, matches = call.material["question"], _find_supporting_sentences(call)
    codes = " and ".join(match[2] for match in matches)
    answer = "With the code" if "unlock" in question else f"It is {codes}, not 99." if "99" in question else codes
    finding, answer = ("stated", answer) if matches else ("not_mentioned", "NOT_MENTIONED")
    return {"finding": finding, "answer": answer, "mistaken": "99" in question, "clear": "Gate" in question}


def _build_second_answer(call):
    return {
        "quotes": [match[0] for match in _find_supporting_sentences(call)],
        "answer": _build_reading(call)["answer"],
    }
