"""Where notifications go."""

from pydantic import BaseModel


class Receiver(BaseModel):
    name: str
