"""FactSheets, profiles, scores and reports. Pure code over the Series protocol."""
