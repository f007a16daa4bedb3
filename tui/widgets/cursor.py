"""The selected index and the scroll position of a list."""


class ListCursor:
    def __init__(self) -> None:
        self.index = self.count = self._top = 0
        self._height = 1

    def set_count(self, count: int) -> None:
        self.count = count
        self.move(0)

    def move(self, rows: int) -> None:
        self.index = max(min(self.index + rows, self.count - 1), 0)

    def scroll(self, rows: int) -> None:
        self._top = max(min(self._top + rows, self.count - self._height), 0)
        self.move(rows)

    def process_key(self, key: str) -> bool:
        page, item_count = self._height, self.count
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "home": -item_count, "end": item_count}
        self.move(steps.get(key, 0))
        return key in steps

    def select_at_row(self, y: int) -> bool:
        """Select the item drawn at row `y`, and return whether there is one."""
        if hit := 0 <= y < min(self._height, self.count - self._top):
            self.index = self._top + y
        return hit

    def get_visible_range(self, height: int) -> range:
        self._height = max(height, 1)
        self._top = max(min(max(self._top, self.index - self._height + 1), self.index, self.count - self._height), 0)
        return range(self._top, min(self._top + height, self.count))

    @property
    def scroll_fraction(self) -> float | None:
        return self._top / (self.count - self._height) if self.count > self._height else None
