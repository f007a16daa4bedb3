"""The user interface for teammates."""
