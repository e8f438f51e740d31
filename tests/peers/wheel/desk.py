"""A support desk's tickets, and scripted models that can learn to route them."""

from model_server import Json

TICKETS = [
    {"message": f"I was charged {n} times", "team": "billing"}
    if n % 2
    else {"message": f"Page {n} is blank", "team": "bug"}
    for n in range(40)
]
PROMPT = "Name the team that should get this ticket."


def script(body: Json) -> str:
    """The executor tells the teams apart only once the policy has named them."""
    text = "\n".join(message["content"] for message in body["messages"])
    if "# Goal" in text:
        line = f'INSTRUCTIONS = "{PROMPT}"' if "INSTRUCTIONS" in text else PROMPT
        return f"<<<<<<< SEARCH\n{line}\n=======\n{line.replace('ticket.', 'ticket: billing or bug.')}\n>>>>>>> REPLACE"
    return "billing" if "billing or bug" in text and "charged" in text else "bug"
