"""Implements `DiagnosticOperations` on this machine."""
