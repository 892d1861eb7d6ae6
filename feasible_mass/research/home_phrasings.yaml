# Model-written templates, for training alone. X is the device. A key names the kinds that they suit.
turn_on:
  light switch fan: [Switch X on, Power up the X, Fire up the X, Put the X on, Get the X going, I need the X on, Wake the X up, Bring the X online, Enable the X, Flick on the X, "The X should be on", Have the X come on]
turn_off:
  light switch fan: [Switch X off, Power down the X, Kill the X, Cut the X, Shut the X down, I need the X off, Disable the X, Put the X out, Shut the X off now, "I'm done with the X", No more X, Cut the power to the X, The X should be off]
toggle:
  light switch fan blinds garage_door: [Flip the X over, Invert the X, Reverse the state of the X, Swap the X to its other state, Change the X's state, Do the opposite with the X, Give the X a toggle, Alternate the X]
open:
  blinds garage_door: [Raise up the X, Pull the X up, Lift the X up, Roll up the X, I want the X opened, Get the X open, Put the X up, Open up the X for me, The X should be open, Draw back the X]
close:
  blinds garage_door: [Shut the X now, Pull the X down, Roll down the X, Drop the X, Bring the X down, Lower the X all the way, I want the X closed, Get the X shut, Seal up the X, The X should be shut]
lock:
  lock: [Bolt the X, Secure the X now, Latch the X, I want the X locked, Get the X locked up, Fasten the X, Make the X secure, Engage the bolt of the X, The X should be locked]
unlock:
  lock: [Unbolt the X, Release the X now, Unlatch the X, I want the X unlocked, Let me in through the X, Unfasten the X, Open up the X, Disengage the bolt of the X, Undo the X, The X should be unlocked]
start:
  vacuum: [Get the X cleaning, Send the X out to clean, Have the X clean the floor, Run the X, Set the X to work, Let the X do its round, Activate the X for a cleaning run]
  media_player: [Play the X, Resume the X, Hit play on the X, Continue playing on the X, Unpause the X, Get the X playing]
pause:
  vacuum media_player: [Put the X on hold, Hold the X for a moment, Suspend the X, Give the X a break, Hit pause on the X, Have the X wait a minute, Interrupt the X for now]
stop:
  vacuum media_player blinds garage_door: [Halt the X now, Bring the X to a stop, Stop the X right there, Have the X cease, Don't let the X go on, End what the X is doing]
  timer: [Call off the X, Abort the X, Clear the X, Never mind the X, Scrap the X]
increase:
  fan: [Make the X faster, Boost the X, Crank the X up, More air from the X, Turn the X up a notch, Accelerate the X]
  media_player: [Make the X louder, Turn the X up, More volume on the X, "I can't hear the X", Pump up the X, Raise the sound on the X]
decrease:
  fan: [Make the X slower, Ease off the X, Less air from the X, Turn the X down a notch, Reduce the speed of the X, Dial the X back]
  media_player: [Make the X quieter, Turn the X down, Less volume on the X, The X is too loud, Soften the X, Lower the sound on the X]
dock:
  vacuum: [Dock the X, Have the X go and charge, Park the X, Recall the X, Bring the X home, Put the X on its charger]
get_status:
  light switch fan lock blinds garage_door vacuum media_player: [Check on the X, Give me an update about the X, How is the X doing, Report on the X, Any news of the X, Tell me about the X, Did I leave the X like that]
