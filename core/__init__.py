"""The engine. It never imports Textual or Rich."""
