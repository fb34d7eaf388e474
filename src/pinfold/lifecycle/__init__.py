"""What the chart's hooks do: upgrade the CRD, and retire the agents before an uninstall."""
