"""Other Harmony front ends, and the scripted engines that speak their protocols."""
