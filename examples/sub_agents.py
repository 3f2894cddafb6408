"""Nested blocks record that two bookers, each on a thread of its own, work for the planner."""

from concurrent.futures import ThreadPoolExecutor

import keelwatch

monitor = keelwatch.Monitor()


def book(what: str) -> None:
    with keelwatch.context(f"{what}-booker"):
        monitor.emit(f"Book a {what} in Oslo.", "Booked.")


with keelwatch.context("planner", conversation_id="c1", user_id="u7"), ThreadPoolExecutor() as pool:
    monitor.emit("Plan my trip to Oslo.", "I will book a flight and a hotel.")
    list(pool.map(keelwatch.carry(book), ["flight", "hotel"]))
