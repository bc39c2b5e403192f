from django.db import migrations

import webapp.database


class Migration(migrations.Migration):
    dependencies = [("training", "0004_plain_names")]
    operations = [
        migrations.AddField("liveepisode", "opening", webapp.database.JsonText(null=True))
    ]
