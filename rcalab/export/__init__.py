"""Files for people and other tools: reports, replay pages, spans, predictions and archives."""
