"""Pairing unified events with the wire facts behind them, by ids and text alone."""
