"""What an operator can set, and how it is read from flags, environment variables and the config file."""

from gateway.config.settings import ENV_PREFIX, FLAGS, NAME_AN_ENGINE, TABLES, Settings, is_loopback, short_name

__all__ = ["ENV_PREFIX", "FLAGS", "NAME_AN_ENGINE", "TABLES", "Settings", "is_loopback", "short_name"]
