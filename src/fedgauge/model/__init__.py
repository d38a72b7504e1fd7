"""The carbon and trust model: what is reported, how it is priced and added up, and what is stored. Pure code."""
