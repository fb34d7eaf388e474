"""The small NRI plugin that keeps claims exclusive while no agent answers.

It runs on every node, so it loads neither asyncio nor the libraries of the agent.
"""
