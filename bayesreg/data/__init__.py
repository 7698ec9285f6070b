"""From users' tables to checked columns and mergeable statistics."""
