"""Write the bundled samples. All of them are synthetic: patterns filled in by a seeded generator.

Run it as `python samples/generate.py`.
"""

import csv
import itertools
import json
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

HERE = Path(__file__).parent

ADJECTIVES = "Amber Broken Copper Distant Frozen Hollow Iron Lunar Misty Silent Velvet Wild"
NOUNS = "Anchor Bastion Canyon Compass Harbor Lantern Orchard Signal Summit Voyage"
TITLES = [f"{first} {second}" for first in ADJECTIVES.split() for second in NOUNS.split()]
GENRES = ["adventure", "puzzle", "racing", "shooter", "sport", "strategy"]
PLATFORMS = ["PC", "PlayStation", "Xbox", "Nintendo"]
OPINIONS = {"excellent": "brilliant", "good": "good", "average": "just okay", "poor": "awful"}
# A dialogue act, its attributes in order, and ways to say it.
ACTS = [
    ("inform", "name release_year genres", "{name} is a {genres} game from {release_year}."),
    ("inform", "name release_year genres", "In {release_year}, the {genres} game {name} came out."),
    ("inform", "name genres platforms", "{name} is a {genres} game that runs on {platforms}."),
    ("confirm", "name release_year", "Do you mean {name} from {release_year}?"),
    ("confirm", "name platforms", "You mean {name} on {platforms}, right?"),
    ("give_opinion", "name rating genres", "I think {name} is {opinion}, as {genres} games go."),
    ("give_opinion", "name rating platforms", "For me, {name} on {platforms} is {opinion}."),
    ("recommend", "name genres", "Since you like {genres} games, you should try {name}."),
    ("suggest", "name platforms", "Have you ever played {name} on {platforms}?"),
    (
        "request_explanation",
        "rating genres",
        "Why do you find {genres} games like {name} {opinion}?",
    ),
]


def games(rng: random.Random) -> Iterator[dict]:
    for name, (act, attributes, sentence) in rng.sample(list(itertools.product(TITLES, ACTS)), 800):
        rating = rng.choice(list(OPINIONS))
        values = {
            "name": name,
            "release_year": rng.randint(1998, 2024),
            "genres": rng.choice(GENRES),
            "platforms": rng.choice(PLATFORMS),
            "rating": rating,
        }
        meaning = ", ".join(f"{key}[{values[key]}]" for key in attributes.split())
        target = sentence.format(opinion=OPINIONS[rating], **values).replace(" a adv", " an adv")
        yield {"meaning_representation": f"{act}({meaning})", "target": target}


SUBJECTS = ["My neighbour", "The teacher", "Our driver", "Her brother", "The baker", "His cousin"]
VERBS = [("buy", "bought"), ("take", "took"), ("find", "found"), ("bring", "brought")]
THINGS = ["umbrella", "apple", "old map", "ticket", "lamp", "envelope", "basket", "camera"]


def grammar(rng: random.Random) -> Iterator[dict]:
    for subject, (verb, past), thing in itertools.product(SUBJECTS, VERBS, THINGS):
        article, wrong = ("an", "a") if thing[0] in "aeiou" else ("a", "an")
        for right, slips, when in (
            (past, [verb, f"has {past}"], "yesterday"),
            (f"{verb}s", [verb, f"is {verb}"], "every week"),
        ):
            slip = rng.choice(
                [*(f"{form} {article}" for form in slips), f"{right} {wrong}", f"{right}"]
            )
            yield {
                "input": f"{subject} {slip} {thing} {when}.",
                "target": f"{subject} {right} {article} {thing} {when}.",
            }


def _sums(rng: random.Random, count: int) -> list[tuple[int, int]]:
    return rng.sample(list(itertools.product(range(2, 40), range(2, 20))), count)


STOCK_TOOL = {
    "name": "count_stock",
    "description": "Count an item in the shop.",
    "parameters": {
        "type": "object",
        "properties": {"item": {"type": "string"}},
        "required": ["item"],
    },
}


def chats(rng: random.Random) -> Iterator[dict]:
    for number, (first, second) in enumerate(_sums(rng, 400)):
        thing = rng.choice(THINGS)
        if number % 4:
            texts = [
                ("user", f"I have {first} {thing}s and get {second} more. How many is that?"),
                ("assistant", f"{first} + {second} = {first + second} {thing}s."),
                ("user", "And if I lose one?"),
                ("assistant", f"{first + second} - 1 = {first + second - 1} {thing}s."),
            ]
            yield {"messages": [{"role": role, "content": text} for role, text in texts]}
            continue
        call = {"name": "count_stock", "arguments": {"item": thing}}
        messages = [
            {"role": "user", "content": f"Order {number} needs {second} {thing}s. Have we any?"},
            {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]},
            {"role": "tool", "content": json.dumps({"count": first})},
            {"role": "assistant", "content": f"We have {first} {thing}s in stock."},
        ]
        yield {"messages": messages, "tools": [{"type": "function", "function": STOCK_TOOL}]}


def chained(rng: random.Random) -> Iterator[dict]:
    for number, (first, second) in enumerate(_sums(rng, 250)):
        total = first + second
        rounds = [
            ("a", None, f"What is {first} plus {second}?", f"{first} + {second} = {total}."),
            ("b", "a", "Now double it.", f"{total} x 2 = {2 * total}."),
            ("c", "a", "Now add ten.", f"{total} + 10 = {total + 10}."),
        ]
        for row_id, parent, instruction, output in rounds:
            yield {
                "id": f"{number}{row_id}",
                "parent_id": f"{number}{parent}" if parent else "",
                "instruction": instruction,
                "output": output,
            }


def preferences(rng: random.Random) -> Iterator[dict]:
    """A shop wants its assistant to be terse, where a chat model would be talkative."""
    for number, (stock, wanted) in enumerate(_sums(rng, 400)):
        thing = rng.choice(THINGS)
        answer = "Yes" if stock >= wanted else "No"
        yield {
            "prompt": f"We have {stock} {thing}s. Order {number} needs {wanted}. Is that enough?",
            "chosen": f"{answer}: {stock} in stock.",
            "rejected": rng.choice(
                [
                    f"Let me think about that. You have {stock} {thing}s, and you need {wanted}.",
                    f"That is a good question! It depends on how many {thing}s you need.",
                ]
            ),
        }


OPENINGS = [
    "Give your opinion of the game {name} in one sentence.",
    "In a few words, what did you think of the game {name}?",
    "Write a one-line review of the game {name}.",
]


def reviews(rng: random.Random) -> Iterator[dict]:
    """Prompts alone: in RLHF the model writes the answers."""
    for name, opening in rng.sample(list(itertools.product(TITLES, OPENINGS)), 360):
        yield {"prompt": opening.format(name=name)}


TROUBLES = {
    "billing": ["I was charged twice for my {thing}", "The invoice for my {thing} is wrong"],
    "delivery": ["My {thing} has not arrived", "Where is the {thing} that I ordered"],
    "returns": ["I want to send my {thing} back", "The {thing} is not what I wanted"],
    "repairs": ["My {thing} is broken", "The {thing} stopped working"],
}
DAYS = ["today", "since Monday", "last week", "on 3 May"]


def _troubles(rng: random.Random, count: int = 800) -> Iterator[tuple[str, str, dict]]:
    for order in rng.sample(range(1000, 10_000), count):
        team, thing = rng.choice(list(TROUBLES)), rng.choice(THINGS)
        trouble = rng.choice(TROUBLES[team]).format(thing=thing)
        slots = {"order": str(order)} | ({"date": rng.choice(DAYS)} if order % 2 else {})
        yield " ".join([f"Order {order}:", trouble, *list(slots.values())[1:]]) + ".", team, slots


def tickets(rng: random.Random) -> Iterator[dict]:
    return ({"text": text, "category": team} for text, team, _ in _troubles(rng))


def requests(rng: random.Random) -> Iterator[dict]:
    for text, team, slots in _troubles(rng):
        yield {"text": text, "meaning": {"intents": [team], "slots": slots}}


def api_log(rng: random.Random) -> Iterator[dict]:
    """Two weeks of an API that routes tickets, with the flaws of a real log.

    Some requests fail, some replies are truncated or wrong, and some customers give an address.
    """
    system = {"role": "system", "content": f"Reply with the team: {', '.join(TROUBLES)}."}
    for number, (text, team, _) in enumerate(_troubles(rng, 1000)):
        if number % 40 == 7:
            text += f" Write to customer{number}@example.com."
        if number % 150 == 30:
            team = rng.choice([other for other in TROUBLES if other != team])
        choice = {"message": {"content": team}, "finish_reason": "stop"}
        if number % 200 == 50:
            choice = {"message": {"content": team[:3]}, "finish_reason": "length"}
        usage = {"prompt_tokens": 25 + len(text) // 4, "completion_tokens": 2}
        response = {"choices": [choice], "usage": usage}
        if number % 200 == 90:
            response = {"error": {"message": "Rate limit reached.", "type": "rate_limit_error"}}
        messages = [system, {"role": "user", "content": text}]
        yield {
            "time": (datetime(2026, 3, 2) + timedelta(minutes=20 * number)).isoformat(),
            "request": {"model": "big-model", "messages": messages},
            "response": response,
        }


PRODUCTS = "blender camera drill heater kettle keyboard lamp monitor printer router speaker toaster"
PROBLEMS = {
    "account": [
        "I could not log in",
        "my password was rejected",
        "the reset link had expired",
        "your app locked me out",
        "my profile showed the wrong name",
        "the sign-in code never came",
    ],
    "billing": [
        "I was charged twice for the {product}",
        "the invoice for the {product} was wrong",
        "my discount on the {product} was ignored",
        "you took too much money for the {product}",
        "my card was declined for the {product}",
        "the receipt for the {product} had no VAT",
    ],
    "delivery": [
        "my {product} did not arrive",
        "the courier lost my {product}",
        "the {product} went to the wrong address",
        "tracking for the {product} stopped",
        "nobody brought the {product}",
        "the parcel with my {product} was late",
    ],
    "repairs": [
        "my {product} stopped working",
        "the {product} would not switch on",
        "smoke came out of the {product}",
        "the {product} began to rattle",
        "a button fell off the {product}",
        "the {product} overheated",
    ],
}
# A bag of words cannot tell the open problem from the solved one. A model that reads can.
WITH_A_SOLVED_PROBLEM = [
    "In {month} {solved}, and you fixed that. {when} {problem}.",
    "{when} {problem}. In {month} {solved}, but that is settled.",
    "Thanks for your help when {solved}. {when} {problem}.",
    "{when} {problem}. You were so quick when {solved}.",
]
# No model can route these, so its confidence should be low.
VAGUE_MESSAGES = [
    "{when} something went wrong with my {product} order.",
    "{when} I called about the {product}, and I am still waiting.",
]
TIMES = ["Today", "Yesterday", "This morning", "Last night", "On Monday", "On Friday"]
MONTHS = ["January", "March", "April", "June", "August", "October"]
GREETINGS = ["", "", "Hi. ", "Hello. "]
CLOSINGS = ["", "", " Please help.", " Any news?", " Call me."]


def helpdesk(rng: random.Random) -> Iterator[dict]:
    """The tutorial's tickets, on which no baseline is perfect."""
    teams: dict[str, str] = {}
    while len(teams) < 1000:
        team, other_team = rng.sample(list(PROBLEMS), 2)
        product, other_product = rng.sample(PRODUCTS.split(), 2)
        kinds = [["{when} {problem}."], WITH_A_SOLVED_PROBLEM, VAGUE_MESSAGES]
        (patterns,) = rng.choices(kinds, weights=[50, 42, 8])
        message = rng.choice(patterns).format(
            when=rng.choice(TIMES),
            month=rng.choice(MONTHS),
            product=product,
            problem=rng.choice(PROBLEMS[team]).format(product=product),
            solved=rng.choice(PROBLEMS[other_team]).format(product=other_product),
        )
        teams.setdefault(rng.choice(GREETINGS) + message + rng.choice(CLOSINGS), team)
    return ({"Message": message, "Team": team} for message, team in teams.items())


def _tool(name: str, description: str, **types: str) -> dict:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


SHOP_TOOLS = [
    _tool("track_order", "Find an order.", order="integer"),
    _tool("cancel_order", "Cancel an order.", order="integer"),
]


def shop_chats(rng: random.Random) -> Iterator[dict]:
    """Some turns call one tool, some two at once, and some must ask back or decline."""

    def calling(name: str, orders: list[int], result: str) -> list[dict]:
        calls = [{"name": name, "arguments": {"order": order}} for order in orders]
        tool_calls = [{"type": "function", "function": call} for call in calls]
        results = [{"role": "tool", "content": result}] * len(calls)
        return [{"role": "assistant", "tool_calls": tool_calls}, *results]

    def said(*texts: str) -> list[dict]:
        roles = itertools.cycle(["user", "assistant"])
        return [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)]

    for number, order in enumerate(rng.sample(range(1000, 9000), 360)):
        thing, other, day = rng.choice(THINGS), order + rng.randrange(1, 999), rng.choice(DAYS)
        if number % 4 == 0:
            messages = said(f"Where is my {thing}? It is order {order}.")
            messages += calling("track_order", [order], "shipped")
            closing = f"Your {thing} has been shipped."
        elif number % 4 == 1:
            messages = said(f"Please cancel orders {order} and {other}.")
            messages += calling("cancel_order", [order, other], "cancelled")
            closing = "Both are cancelled."
        elif number % 4 == 2:
            wish = f"I no longer want the {thing} that cost {order % 90 + 10} euros."
            messages = said(wish, "Which order is that?", f"It is {order}.")
            messages += calling("cancel_order", [order], "cancelled")
            closing = f"Order {order} is cancelled."
        else:
            messages = said(f"Can you gift-wrap order {order}? I asked {day}.")
            closing = "I can only track or cancel an order."
        messages.append({"role": "assistant", "content": closing})
        yield {"messages": messages, "tools": SHOP_TOOLS}


def write(name: str, rows: Iterator[dict]) -> None:
    path, listed = HERE / name, list(rows)
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in listed)
        else:
            writer = csv.DictWriter(file, list(listed[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(listed)


SAMPLES = {
    "games/train.csv": games,
    "grammar.csv": grammar,
    "chat.jsonl": chats,
    "tools.jsonl": shop_chats,
    "chained.csv": chained,
    "preferences.jsonl": preferences,
    "reviews.jsonl": reviews,
    "tickets.csv": tickets,
    "requests.jsonl": requests,
    "logs/api.jsonl": api_log,
    "helpdesk.csv": helpdesk,
}

if __name__ == "__main__":
    for name, make in SAMPLES.items():
        write(name, make(random.Random(0)))
