"""Recognised column names and their roles."""

import re
import unicodedata
from enum import StrEnum
from functools import lru_cache
from typing import Literal


class Role(StrEnum):
    """The roles that a column can have. `_NAMES` lists the column names for each."""

    ID = "id"
    QUESTION = "question"
    REFERENCE = "reference"
    CONTEXT = "context"
    PREDICTION = "prediction"
    PREDICTION_B = "prediction_b"
    RETRIEVED = "retrieved"
    LABEL = "label"
    SHOULD_DECLINE = "should_decline"
    CHOICES = "choices"
    SECONDS = "seconds"
    COST = "cost"
    ASSERTIONS = "assertions"
    MESSAGES = "messages"
    CONVERSATION = "conversation_id"
    EXPECTED_TOOLS = "expected_tools"
    TOOL_CALLS = "tool_calls"


# Roles whose columns are ignored when a target generates the answers.
TARGET_OUTPUT_ROLES = ("prediction", "retrieved", "tool_calls", "seconds", "cost", "label")

AssertionColumnKind = Literal["must_contain", "must_not_contain", "rubric", "assert", "__expected"]


# For each role, by rank: the canonical name, aliases, and weak aliases.
_NAMES = {
    Role.ID: ("id", "case_id", ""),
    Role.QUESTION: (
        "question",
        "questions query user_input 質問 質問文 問題 問い 问题 提问",
        "input inputs prompt messages q 入力 输入",
    ),
    Role.REFERENCE: (
        "reference",
        "references reference_answer reference_output reference_outputs ground_truth ground_truths expected "
        "expected_output expected_answer expected_response ideal ideal_answer best_answer correct_answer gold_answer "
        "golden_answer true_answer right_answer ground_truth_answer answer_key "
        "正解 正答 想定回答 模範解答 模範回答 期待する回答 标准答案 参考答案 正确答案 標準答案 參考答案",
        "target gold",
    ),
    Role.CONTEXT: ("context", "reference_contexts reference_context 文脈 コンテキスト 上下文", "passage"),
    Role.PREDICTION: (
        "prediction",
        "predictions prediction_a response actual_output actual_answer model_answer model_output generated_answer "
        "answer_a __providerOutput 回答 モデル回答 実際の回答 模型回答 模型输出",
        "result actual completion 出力 输出",
    ),
    Role.PREDICTION_B: ("prediction_b", "answer_b 回答b", ""),
    Role.RETRIEVED: ("retrieved", "retrieved_contexts retrieved_context retrieval_context", ""),
    Role.LABEL: ("label", "", ""),
    Role.SHOULD_DECLINE: ("should_decline", "should_refuse unanswerable 回答不可 应拒答", ""),
    # A column that is merely called "seconds" or "cost" may be about the question, as a product's cost is.
    Role.SECONDS: ("answer_seconds", "", ""),
    Role.COST: ("answer_cost", "", ""),
    Role.CONVERSATION: ("conversation_id", "会話id 会话id 对话id 對話id", ""),
    Role.EXPECTED_TOOLS: (
        "expected_tools",
        "expected_tool_calls reference_tool_calls 期待するツール 想定ツール 预期工具 期望工具 預期工具",
        "",
    ),
    Role.TOOL_CALLS: ("tool_calls", "tools_called ツール呼び出し 工具调用 工具調用", ""),
}
_ASSERTION_NAMES: dict[AssertionColumnKind, str] = {
    "must_contain": "must_contain 必須語句 必須キーワード 含むべき語句 必须包含 必須包含",
    "must_not_contain": "must_not_contain 禁止語句 禁止キーワード NGワード 不得包含 不能包含 禁止包含",
    "rubric": "rubric rubrics ルーブリック 評価基準 採点基準 评分标准 评估标准 評分標準",
    "assert": "assert",
}
# These names mean the reference in some tools, and the answer under test in others.
AMBIGUOUS_NAMES = frozenset({"answer", "answers", "output", "outputs", "答案", "答え", "解答"})
# In Ragas 0.1, this column holds the retrieved passages if the file has answers, and otherwise the case's context.
CONTEXTS_COLUMN = "contexts"
# A column whose name ends in one of these words describes its case, and cannot be the reference.
_METADATA_NAME = re.compile(
    r"(?:^|[\W_])(?:id|uuid|no|index|row|categor(?:y|ies)|topic|subject|domain|tags?|type|kind|group|section|split"
    r"|difficulty|level|priority|lang(?:uage)?|locale|source|url|link|file(?:name)?|page|title|notes?|comments?"
    r"|remarks?|memo|explanation|rationale|status"
    r"|author|owner|user|model|version|date|time(?:stamp)?|at|latency|ms|seconds|tokens|cost|score|rating|metadata)$"
    r"|(?:番号|カテゴリー?|分類|種別|難易度|出典|備考|メモ|解説|タグ|担当者|日付|序号|编号|类别|分类|类型|难度|来源|备注|标签|日期"
    r"|解析)$"
    r"|^(?:#$|metadata\.|__)"
)
# A name with one of these prefixes holds an expected value, even if its last word is descriptive.
_EXPECTED_PREFIX = re.compile(
    r"(?:expected|gold(?:en)?|ground[\W_]?truth|correct|true)[\W_]|正解|正答|期待|标准|標準|正确"
)
# Words that often end a column name in tables of products and the like, and are seldom a cell's value.
_COMMON_NAME = re.compile(
    r"(?:^|[\W_])(?:id|sku|code|name|title|product|item|plan|model|brand|category|type|description|details|summary"
    r"|text|content|body|features?|specs?|attribute|property|value|term|definition|topic|notes?|price|cost|size"
    r"|weight|colou?r|material|status|date|url|email|address|city|country|department|role)$"
    r"|(?:名|名前|名称|商品|製品|产品|項目|项目|番号|编号|型号|タイトル|标题|説明|说明|描述|介绍|内容|本文|用語|術語"
    r"|価格|料金|价格|カテゴリー?|分類|类别|分类|素材|材质|颜色|サイズ|仕様|规格|備考|备注)$"
)
_PLACEHOLDER_NAME = re.compile(r"column \d+|Unnamed: \d+")
_NESTED_NAME = re.compile(r"(inputs?|outputs?|reference(?:_outputs?)?|expected(?:_?outputs?)?)([._])(.+)")


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Normalise a column name: fold case and width, and drop separators and a duplicate's suffix such as " (2)"."""
    return re.sub(r" \(\d+\)$|[\s\-\ufeff]|(?<=[^_])_", "", unicodedata.normalize("NFKC", name).casefold())


RANKED_ROLES = {
    normalize_name(name): (role, rank)
    for role, ranks in _NAMES.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}


# The names of a column that may hold chats. A "history" ends before the question, and a "chat" includes it.
CHAT_NAMES = {
    normalize_name(name): kind
    for kind, names in {
        "chat": "messages conversation conversations turns chat 会話 对话 對話",
        "history": "history chat_history conversation_history 会話履歴 历史对话 对话历史",
    }.items()
    for name in names.split()
}


def get_column_role(name: str) -> Role | None:
    return RANKED_ROLES.get(normalize_name(name), (None, 0))[0]


def split_nested_name(name: str) -> tuple[str, str]:
    """Split a name such as `inputs.question` into a group (input, output, reference or "") and a normalised key."""
    if normalize_name(name) in RANKED_ROLES or not (match := _NESTED_NAME.fullmatch(name.strip().casefold())):
        return "", normalize_name(name)
    group, separator, key = match[1], match[2], normalize_name(match[3])
    # With an underscore the key must be recognised, or input_tokens would be a question.
    if separator == "_" and key not in RANKED_ROLES and key not in AMBIGUOUS_NAMES:
        return "", normalize_name(name)
    return group.removesuffix("s") if group.startswith(("input", "output")) else "reference", key


_ASSERTION_COLUMNS = {normalize_name(name): kind for kind, names in _ASSERTION_NAMES.items() for name in names.split()}


def get_assertion_kind(name: str) -> AssertionColumnKind | None:
    """Return the kind of assertions that a column holds. A number may follow its name, as in `rubric_2`."""
    if name.strip().lower().startswith("__expected"):
        return "__expected"
    return _ASSERTION_COLUMNS.get(normalize_name(name).rstrip("0123456789"))


def is_assertion_column(name: str) -> bool:
    return get_assertion_kind(name) is not None


def is_known_column(name: str) -> bool:
    group, key = split_nested_name(name)
    return bool(group) or key in RANKED_ROLES or key in (*AMBIGUOUS_NAMES, CONTEXTS_COLUMN) or is_assertion_column(name)


def is_metadata_column(name: str) -> bool:
    words = _normalize_words(name)
    return bool(_METADATA_NAME.search(words)) and not _EXPECTED_PREFIX.match(words)


def is_common_column_name(cell: str) -> bool:
    return len(cell) <= 40 and (is_known_column(cell) or bool(_COMMON_NAME.search(_normalize_words(cell))))


def _normalize_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).casefold().strip(" .")


def build_placeholder_name(position: int) -> str:
    """Return the name for an unnamed column. It is not translated, since users type it."""
    return f"column {position}"


def is_placeholder_name(name: str) -> bool:
    return bool(_PLACEHOLDER_NAME.fullmatch(name))
