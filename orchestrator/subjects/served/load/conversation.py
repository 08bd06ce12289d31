"""What one user sends: a single prompt, or several that each hold all before them, with the answers."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.subjects.served.load.prompts import Prompt, as_messages


class Conversation:
    def __init__(self, turns: Iterable[Prompt], encode: Callable[[Prompt], bytes], is_chat: bool) -> None:
        self.later = deque(turns)
        self.prompt = self.later.popleft()  # the one to send next
        self._encode, self._is_chat = encode, is_chat
        self.body = encode(self.prompt)

    def advance(self, answer: str | None) -> None:
        """Go on to the next turn. After a failure there is no answer, and the user asks the same again."""
        turn, before = self.later.popleft(), self.prompt
        if answer is None:
            return
        if self._is_chat:
            reply = {"role": "assistant", "content": answer}
            turn = replace(turn, content=[*as_messages(before.content), reply, *as_messages(turn.content)])
        else:
            turn = replace(turn, content=f"{before.content}{answer}\n{turn.content}")
        # A server may leave some of an answer out, such as its reasoning, so only the user's words are sure.
        self.prompt = replace(turn, input_tokens=(before.input_tokens or 0) + turn.own_words)
        self.body = self._encode(self.prompt)
