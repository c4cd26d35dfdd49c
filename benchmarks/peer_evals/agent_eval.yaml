name: bench
prompts: {v1: agent_prompt.yaml}
dataset: cases.csv
tools: {functions: "python:agent_tools.py", max_steps: 1000}
