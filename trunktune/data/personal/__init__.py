"""Find personal data in text, and replace it with placeholders (`data.redact`).

The validators are imported when they are first needed, so a run without the key can lack them.
"""
