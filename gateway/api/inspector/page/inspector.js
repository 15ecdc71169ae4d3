// Starts the page. settings.js builds a request, chat.js runs it, conversation.js lists the turns, and inspection.js
// shows the selected one, or what capture.js has found.

import { setUpKeyForm } from "./api-key.js";
import { setUpCaptureSearch } from "./capture.js";
import { setUpChat } from "./chat.js";
import { followConversation } from "./conversation.js";
import { inspect } from "./inspection.js";
import { loadModels } from "./models.js";
import { clearProblem } from "./problem.js";
import { setUpSettings } from "./settings.js";

setUpSettings();
setUpChat();
setUpCaptureSearch();
setUpKeyForm(() => {
  clearProblem();
  loadModels();
});
followConversation();
inspect(null);
loadModels();
