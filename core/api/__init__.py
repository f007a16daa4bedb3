"""All that a front end may call: one facade per feature, reached through `client.EngineClient`.

A facade's methods take and return frozen data. Each module also exports the data types of its feature.
"""
