"""A cache of users' names, locales and time zones from their Slack profiles."""

import asyncio
import logging
import time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bot.operations.delivery.delivery import save_user_name
from bot.operations.records import StorageError
from bot.operations.runtime.context import Context
from bot.operations.runtime.jobs import TransientError
from bot.slack.sender import Sender, SlackError

log = logging.getLogger(__name__)

PROFILE_TTL_SECONDS = 3600
# A form has to open within three seconds of the command.
LOOKUP_TIMEOUT_SECONDS = 1.0


class UserProfile(NamedTuple):
    name: str = ""
    locale: str | None = None
    zone: str = "UTC"


def _resolve_zone(zone: str | None) -> str:
    try:
        return ZoneInfo(zone or "UTC").key
    except KeyError, ValueError:
        return "UTC"


class ProfileCache:
    def __init__(self, sender: Sender, context: Context) -> None:
        self._sender = sender
        self._context = context
        self._profiles: dict[str, UserProfile] = {}
        self._lookups: dict[str, tuple[float, asyncio.Task[None]]] = {}

    def get_cached(self, user: str) -> UserProfile:
        return self._profiles.get(user, UserProfile())

    async def fetch(self, user: str) -> UserProfile:
        """Return a user's profile, fetching it if it is missing or stale.

        If a first lookup fails or takes over `LOOKUP_TIMEOUT_SECONDS`, return a default profile.
        """
        if user not in self._lookups or self._lookups[user][0] < time.monotonic():
            task = asyncio.create_task(self._load_profile(user))
            self._lookups[user] = time.monotonic() + PROFILE_TTL_SECONDS, task
        if user not in self._profiles:
            await asyncio.wait([self._lookups[user][1]], timeout=LOOKUP_TIMEOUT_SECONDS)
        return self.get_cached(user)

    async def close(self) -> None:
        for _, task in self._lookups.values():
            task.cancel()

    async def _load_profile(self, user: str) -> None:
        try:
            info = (await self._sender.call(self._sender.client.users_info, user=user, include_locale=True))["user"]
            name = (info.get("profile") or {}).get("display_name") or info.get("real_name") or info.get("name")
            self._profiles[user] = UserProfile(name or user, info.get("locale"), _resolve_zone(info.get("tz")))
            await save_user_name(self._context, user, name or user)
        except (SlackError, TransientError, StorageError) as cause:
            log.warning("The profile of %s could not be read: %s", user, cause)
            if not isinstance(cause, SlackError):
                del self._lookups[user]
