"""This package replays LobeHub's adapters, including their defects."""
