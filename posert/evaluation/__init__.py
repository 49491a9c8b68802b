"""The papers' metrics, and BOP's."""
