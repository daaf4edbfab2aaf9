"""Shows the model what it remembers of this user that is closest to their request."""

from ratchet.runtime.session import Hook


class Recall(Hook):
    async def on_turn(self) -> None:
        session, episode = self.session, self.session.episode
        if not (episode.memories and episode.user):
            return
        key = f"recall:{episode.turn}"
        if episode.journal and key in episode.journal:
            found = episode.journal[key]
        else:
            with session.listening():
                found = await episode.memories.recall(episode.user, session.history[-1].content)
            if episode.journal:
                episode.journal.write(key, found)
        if found:
            session.tell("memory", "You remember this about the user:\n" + "\n".join(f"- {m}" for m in found))
