-- Makes the checks of view.lua, and reads nothing.
return {OK, unsure}
