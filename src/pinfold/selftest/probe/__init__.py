"""The program in a trial's pod. It only measures, and believes nothing of the agent but the grant."""
